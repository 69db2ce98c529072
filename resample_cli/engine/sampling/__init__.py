"""How units are drawn for a resample: the sampling design, the random draws and the arms."""
