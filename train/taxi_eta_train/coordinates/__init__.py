"""The coordinate model: how exact points change the prediction for their zones."""
