"""The analysis of live conversion: content, F0 and voice activity from the past and a short look-ahead."""
