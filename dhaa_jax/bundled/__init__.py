"""The models that come with the package, one in each folder."""
