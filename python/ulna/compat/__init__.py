"""Other engines' Python APIs, so that a program moves to Ulna by changing one import."""
