"""Tables, dialects, the SQL compiler, the statement runner and the projector."""
