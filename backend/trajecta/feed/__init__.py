"""The feed of raised flags and activated fits."""
