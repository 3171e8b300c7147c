"""An HTTP server that speaks LibreTranslate's protocol. It needs the extra `serve`."""
