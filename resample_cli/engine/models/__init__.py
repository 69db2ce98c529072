"""The models. Each is a plain fit to any rows, and may offer a fast path that serves many folds without refitting."""
