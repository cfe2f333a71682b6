"""Result records as text, JSON, CI formats and pictures."""
