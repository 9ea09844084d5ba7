"""Well above real use. Past them, input is refused before memory is taken for it."""

MAX_POINTS = 20_000_000  # in one cloud
MAX_PIXELS = 80_000_000  # in one image
MAX_LIDARS, MAX_CAMERAS, MAX_RADARS = 16, 32, 16
