# This layer has a file for each family. Other layers know a family only by its traits.
