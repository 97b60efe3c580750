"""What keeps a server's process: systemd, or a detached process where there is none."""
