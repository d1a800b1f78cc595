from refmodel.network import Maps, Network


def directed_cases(network: Network, seed: int) -> list[Maps]:
    return []
