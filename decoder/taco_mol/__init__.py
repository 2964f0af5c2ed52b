"""Tacotron with mixture-of-logistics attention (Liu et al., 2021)."""
