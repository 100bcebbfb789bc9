"""Finding, decoding, splitting, caching and augmenting images."""
