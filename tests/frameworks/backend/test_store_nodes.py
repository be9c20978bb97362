"""The store's routing, at sizes that no launch here can reach."""

import random
from collections import Counter, defaultdict, deque

import pytest


class Cluster:
    """Nodes whose messages arrive in rounds, each round in a random order."""

    def __init__(self, size):
        from pycoll.integrations.torch._store_node import Node, Request

        self.request = lambda method, key, value: Request(self.owner(key), method, key, value)
        self.travelling, self.sent, self.peers = deque(), Counter(), defaultdict(set)
        self.nodes = [Node(rank, size, self._sender(rank)) for rank in range(size)]
        self.owner = self.nodes[0].owner_of

    def _sender(self, rank):
        def send(peer, message):
            self.sent[rank] += 1
            self.peers[rank].add(peer)
            self.travelling.append((peer, message))

        return send

    def ask(self, rank, method, key, value=None):
        answer = []
        self.nodes[rank].ask(self.request(method, key, value), answer.append)
        return answer

    def settle(self):
        shuffle = random.Random(0).shuffle
        while self.travelling:
            arriving, self.travelling = list(self.travelling), deque()
            shuffle(arriving)
            for peer, message in arriving:
                self.nodes[peer].receive(message)


@pytest.mark.parametrize("size", [1, 7, 13_824])
def test_no_rank_answers_everyone(torch, size):
    cluster, ranks = Cluster(size), range(size)
    readers = [cluster.ask(rank, "get", "address") for rank in ranks]
    tickets = [cluster.ask(rank, "add", "count", 2) for rank in ranks]
    for rank in ranks:
        cluster.ask(rank, "set", f"own/{rank}", b"x")
    cluster.settle()
    assert not any(readers)
    cluster.ask(size // 2, "set", "address", b"here")
    cluster.settle()

    assert readers == [[b"here"]] * size
    assert sorted(tickets) == [[2 * count] for count in range(1, size + 1)]
    assert max(map(len, cluster.peers.values()), default=0) <= 42  # 3 each way for each of 7 digits
    assert max(cluster.sent.values(), default=0) <= 2 * 21 * 14  # shared keys x children x rounds


def test_a_read_never_gets_an_answer_older_than_itself(torch):
    cluster = Cluster(16)
    owner = cluster.owner("key")
    reader = (owner - 1) % 16
    cluster.ask(owner, "set", "key", b"old")
    first = cluster.ask(reader, "get", "key")
    cluster.nodes[owner].receive(cluster.travelling.popleft()[1])
    cluster.ask(owner, "set", "key", b"new")
    second = cluster.ask(reader, "get", "key")
    cluster.settle()
    assert (first, second) == ([b"old"], [b"new"])
