"""What a text says, in any language that has a data file here. en.toml explains the format."""
