"""A name server on loopback, which stands for a headless Service's, and replicas that share one port behind it."""

import socketserver
import threading
from contextlib import contextmanager

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

NAME = "gradwire.test"


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        data, connection = self.request
        query = dns.message.from_wire(data)
        reply, (question,) = dns.message.make_response(query), query.question
        addresses = list(self.server.addresses)
        if question.name.to_text(omit_final_dot=True) != NAME or not addresses:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            reply.answer.append(dns.rrset.from_text_list(question.name, 0, "IN", "A", addresses))
        connection.sendto(reply.to_wire(), self.client_address)


class NameServer(socketserver.UDPServer):
    """It answers with its `addresses`, which a test may change."""

    def __init__(self, addresses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.addresses = list(addresses)

    def target(self, port):
        return f"dns://127.0.0.1:{self.server_address[1]}/{NAME}:{port}"


@contextmanager
def serving_names(addresses):
    with NameServer(addresses) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.05,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
