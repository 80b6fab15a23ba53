"""Talk to servers over HTTP."""
