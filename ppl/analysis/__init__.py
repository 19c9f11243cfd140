"""Why an answer is what it is: independence, contributions, information and sensitivity."""
