"""Did the model copy its training rows?"""
