"""Training the kit's heads with Lightning."""
