"""Search for a toolchain, choose one, and give it an identity and a view."""
