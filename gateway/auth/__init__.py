"""Bearer tokens: verifying them, minting them, and telling a client why one was refused."""

from .bearer import challenge
from .minting import mint_token
from .verifier import TokenVerifier

__all__ = ["TokenVerifier", "challenge", "mint_token"]
