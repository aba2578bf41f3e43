"""Turn a spanning tree into a single-linkage tree, and condense that into clusters."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t


cdef enum:
    IN_CLUSTER = -1


def find_parents(Py_ssize_t begin, Py_ssize_t end, int64_t[::1] degrees, int64_t[::1] neighbours):
    cdef Py_ssize_t start, row, parent
    with nogil:
        for start in range(begin, end):
            row = start
            while row and degrees[row] == 1:
                parent = neighbours[row]
                degrees[row] = 0
                degrees[parent] -= 1
                neighbours[parent] ^= row
                row = parent


def merge_edges(
    Py_ssize_t begin, Py_ssize_t end, int32_t[::1] sets, int64_t[::1] nodes,
    int64_t[:, ::1] children, int64_t[::1] sizes,
):
    cdef Py_ssize_t edge, a, b, larger, smaller
    with nogil:
        for edge in range(begin, end):
            a, b = find(&sets[0], children[edge, 0]), find(&sets[0], children[edge, 1])
            children[edge, 0], children[edge, 1] = nodes[a], nodes[b]
            sizes[edge] = -sets[a] - sets[b]
            larger = a if sets[a] <= sets[b] else b
            smaller = a ^ b ^ larger
            sets[smaller], sets[larger], nodes[larger] = larger, -sizes[edge], sets.shape[0] + edge


def condense(
    const int64_t[:, ::1] children, const double[::1] heights, const int64_t[::1] sizes,
    Py_ssize_t min_size, Py_ssize_t begin, Py_ssize_t end, int64_t[::1] counts, int64_t[::1] queue,
    tree,
):
    cdef int64_t[::1] owners = tree.owners, parents = tree.parents, cluster_sizes = tree.sizes
    cdef double[::1] exits = tree.exits, births = tree.births
    cdef Py_ssize_t n = children.shape[0] + 1, head, merge, owner, side, child, new
    cdef Py_ssize_t[2] size
    cdef double left_at, density
    with nogil:
        for head in range(begin, end):
            merge = queue[head]
            owner, left_at = owners[n + merge], exits[n + merge]
            density = 1 / heights[merge] if heights[merge] > 0 else INFINITY
            for side in range(2):
                child = children[merge, side]
                size[side] = sizes[child - n] if child >= n else 1
            for side in range(2):
                child = children[merge, side]
                owners[child] = owner
                exits[child] = (
                    density if left_at == IN_CLUSTER and size[side] < min_size else left_at
                )
                if min(size[0], size[1]) >= min_size:
                    new = owners[child] = counts[1]
                    parents[new], births[new], cluster_sizes[new] = owner, density, size[side]
                    counts[1] += 1
                if child >= n:
                    queue[counts[0]] = child - n
                    counts[0] += 1


cdef inline Py_ssize_t find(int32_t* sets, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t root = row
    while sets[root] >= 0:
        root = sets[root]
    if root != row:
        sets[row] = root
    return root
