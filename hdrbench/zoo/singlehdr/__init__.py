"""SingleHDR (Liu et al., CVPR 2020): one network to invert each step of the camera pipeline."""
