"""The commands. They use the library and the integrations, which never import them."""
