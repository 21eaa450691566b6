"""Problem → noisy values of u: noise, time-stepping schemes, the Feynman-Kac functional and its mean."""
