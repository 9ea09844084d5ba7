"""The `hyperdum` command. Each command imports its library only when it runs, so that help is quick."""
