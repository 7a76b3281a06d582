"""An asset's settings, and how any settings are validated and given their secrets."""
