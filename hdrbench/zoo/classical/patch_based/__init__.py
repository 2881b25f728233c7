"""The patch-based methods of Sen et al. (2012) and Hu et al. (2013), and the PatchMatch search that they share."""
