"""Models behind one small interface. Vendor SDKs are imported on first use."""
