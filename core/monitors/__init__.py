"""What a monitor means, and when it fires. Storing, running and delivering are elsewhere."""
