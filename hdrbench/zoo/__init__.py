"""The reconstruction methods, one module each, with the layers and the fast kernels that they share."""
