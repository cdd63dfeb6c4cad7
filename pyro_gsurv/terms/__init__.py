"""The terms whose sum is a dyad's intensity, and their parts."""
