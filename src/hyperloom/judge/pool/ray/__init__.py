"""The same workers on other machines, through Ray. They share no file system with this one."""
