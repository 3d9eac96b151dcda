"""Tools for files, commands and the web. Each is imported only when it is switched on."""
