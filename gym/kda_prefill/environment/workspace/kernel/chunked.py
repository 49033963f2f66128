"""KDA in chunks: matrix products for all chunks at once, then one short step of the state for each.

With G the running sum of g in a chunk and S the state at its start, the chunk's updates U solve
(I + beta * strictly_lower(K K^T)) U = beta * (V - (K exp G) S), where K K^T carries the decay between tokens.
"""

import torch

CHUNK = 64
BLOCK = 16  # g > -5, so over half a block exp(G) stays within e^40 of its middle
LIMIT = 60.0  # smaller decays are as good as 0, and denormal numbers are slow


def prefill(q, k, v, raw_g, raw_beta, A_log, dt_bias, initial_state, cu_seqlens, out, final_state):
    order, widths, tokens = schedule(cu_seqlens.tolist())
    tokens = tokens.to(q.device)
    real = tokens >= 0

    def chunks(x):
        """[tokens, heads, n] to [chunks * heads, CHUNK, n]. Padding is 0, which leaves the state alone."""
        return (x[tokens] * real[:, :, None, None]).transpose(1, 2).flatten(0, 1).contiguous()

    heads, size = q.shape[1:]
    q, k, v = chunks(normalised(q) * size**-0.5), chunks(normalised(k)), chunks(v.float())
    beta = chunks(raw_beta.float().sigmoid()[..., None])
    G = chunks(-5 * torch.sigmoid(A_log.exp()[:, None] * (raw_g.float() + dt_bias))).cumsum(1)

    qk, kk = decayed_products(q, k, G)
    identity = torch.eye(CHUNK, device=q.device).expand_as(kk)
    inverse = torch.linalg.solve_triangular(beta * kk, identity, upper=False, unitriangular=True) * beta.mT
    since_start = decay(G)
    u, w, q = inverse @ v, inverse @ (k * since_start), q * since_start
    until_end, whole = (k * decay(G[:, -1:] - G)).mT, since_start[:, -1, :, None]

    o, state, first = torch.empty_like(v), initial_state[order].flatten(0, 1), 0
    for width in widths:
        now, S = slice(first, first + width * heads), state[: width * heads]
        u[now].baddbmm_(w[now], S, alpha=-1)
        torch.bmm(q[now], S, out=o[now])
        S.mul_(whole[now]).baddbmm_(until_end[now], u[now])
        first = now.stop
    o.baddbmm_(qk, u)

    out[tokens[real]] = o.unflatten(0, (-1, heads)).transpose(1, 2)[real].to(out.dtype)
    final_state[order] = state.unflatten(0, (-1, heads))


def schedule(bounds):
    """The sequences, longest first; how many of them have an n-th chunk; and each chunk's tokens, or -1."""
    order = sorted(range(len(bounds) - 1), key=lambda n: bounds[n] - bounds[n + 1])
    widths, spans = [], []
    for offset in range(0, bounds[order[0] + 1] - bounds[order[0]], CHUNK):
        running = [(bounds[n] + offset, bounds[n + 1]) for n in order if bounds[n] + offset < bounds[n + 1]]
        widths.append(len(running))
        spans += running
    starts, ends = torch.tensor(spans).split(1, dim=1)
    tokens = starts + torch.arange(CHUNK)
    return order, widths, torch.where(tokens < ends, tokens, -1)


def decayed_products(q, k, G):
    """The lower triangles of sum(x[i] * k[j] * exp(G[i] - G[j])), for x = q and x = k."""
    products = q.new_zeros(2, len(q), CHUNK, CHUNK)
    for end in range(BLOCK, CHUNK + 1, BLOCK):
        rows, middle = slice(end - BLOCK, end), G[:, end - BLOCK // 2 - 1, None]
        left, right = decay(G[:, rows] - middle), (k[:, :end] * decay(middle - G[:, :end])).mT
        products[0, :, rows, :end] = (q[:, rows] * left) @ right
        products[1, :, rows, :end] = (k[:, rows] * left) @ right
    return products[0].tril(), products[1].tril(-1)


def decay(exponent):
    return exponent.clamp(min=-LIMIT).exp()


def normalised(x):
    x = x.float()
    return x * torch.rsqrt((x * x).sum(-1, keepdim=True) + 1e-6)
