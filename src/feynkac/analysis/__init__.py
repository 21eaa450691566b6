"""What a model of a whole family is for: calibration, uncertainty and sensitivity."""
