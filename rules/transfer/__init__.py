"""DET3: needless traffic between the host and the device."""
