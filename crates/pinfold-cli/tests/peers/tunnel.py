"""A proxy on port 8099 that is also the TLS server at each tunnel's end. It answers with the host and the path."""

import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("server.crt", "server.key")


class Proxy(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        try:
            with context.wrap_socket(self.connection, server_side=True) as inner:
                said = f"{self.path} {inner.recv(4096).split()[1].decode()}"
                inner.sendall(f"HTTP/1.1 200 OK\r\ncontent-length: {len(said)}\r\n\r\n{said}".encode())
        except ssl.SSLError:
            pass

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", 8099), Proxy).serve_forever()
