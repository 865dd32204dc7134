"""The work of each command. `app` imports a module here only when its command runs."""
