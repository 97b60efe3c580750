"""systemd units, by the rules of systemd.syntax(7), systemd.service(5) and systemd.exec(5)."""
