"""Signs the console in by OpenID Connect.

The gateway is the provider's client. The provider's tokens stay in encrypted cookies, and the page gets
short-lived tokens of our own. The stores remember only which sessions have signed out, so any worker or
gateway can take any step.
"""

from .endpoints import routes

__all__ = ["routes"]
