"""The web console. Its pages load nothing from outside, and only `guard.OPEN` answers without a login."""
