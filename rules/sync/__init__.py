"""DET2: the host waits for the device."""
