"""Ce Liu's variational optical flow (MIT thesis, 2009), with the settings of Kalantari and Ramamoorthi."""
