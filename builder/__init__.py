"""Makes a wheel for each tier, and publishes it."""
