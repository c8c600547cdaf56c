"""The regional model: wavelet packets, Tsallis entropy and kernel GEPSVM, window by window."""
