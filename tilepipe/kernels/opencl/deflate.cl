/* Encode tiles of heights as a COG stores them: TIFF predictor 3, then a zlib stream (RFC 1950 and
 * 1951), after a leader (its size) and before a trailer (its last four bytes). OpenCL C 1.2.
 *
 * A stream is one dynamic Huffman block. A strip is one byte plane of one row, and no match passes
 * its end. So once each byte has its best match, strips are tokenised independently and in
 * parallel, by three kernels: to count, to measure and to write.
 *
 * Built with SIDE set to a tile's width and height in pixels, which is a multiple of BANDS.
 *
 * heights    the levels that tiles are cut from, end to end; NaN is void, as is all beyond a level
 * tiles      int [tile][TILE_FIELDS]
 * bytes      uchar [tile][STRIPS][SIDE], after the predictor
 * distances  ushort, like `bytes`: how far back a match for each begins, or 0
 * tables     uint [tile][TABLE_FIELDS], zeroed
 * strips     uint [tile][STRIPS][STRIP_FIELDS]
 * sizes      uint [tile]: the framed bytes of each, or 0 if it is wholly void
 * out        the framed tiles end to end, zeroed; nothing is written past `capacity` words
 * Launch     in this file's order, over (the items or groups that each names, tiles); a work-group
 *            is a power of two, and never spans tiles
 * On a CPU   pixels.predict_floats, then any zlib
 */

enum { STRIPS = 4 * SIDE, BAND_ROWS = SIDE / BANDS };
/* The symbols of literals and lengths come first, and then those of distances. */
enum { END = 256, LENGTHS = 286, DISTANCES = 30, SYMBOLS = LENGTHS + DISTANCES };
enum { LONGEST_CODE = 15, SHORTEST_MATCH = 4, LONGEST_MATCH = 258, FARTHEST_MATCH = 32768 };
enum { ADLER_MODULUS = 65521, LARGEST_GROUP = 64 };
/* This sums the leader, the zlib and block headers, 19 3-bit lengths and the 4-bit code lengths. */
enum { HEADER_BITS = 32 + 16 + 17 + 19 * 3 + SYMBOLS * 4 };

enum { BASE, WIDTH, HEIGHT, LEFT, TOP, TILE_FIELDS };
/* A code is its bits, reversed for writing, with its length above them. */
enum { COUNTS = 0, CODES = SYMBOLS, FLAGS = 2 * SYMBOLS, ADLER, TABLE_FIELDS };
/* A tile that lacks either flag is left out, and the host checks each one that is. */
enum { HAS_HEIGHTS = 1, IS_COUNTED = 2 };
enum { BITS, SUM, RUNNING_SUM, STRIP_FIELDS };

#define TILE_START (get_global_id(1) * STRIPS * SIDE)

static __global uint *table_of(__global uint *tables)
{
    return tables + get_global_id(1) * TABLE_FIELDS;
}

static __global uint *strip_record(__global uint *strips, size_t number)
{
    return strips + (get_global_id(1) * STRIPS + number) * STRIP_FIELDS;
}

/* ---- The predictor, and matches ---- */

static float height_at(__global const float *heights, __global const int *tile, int col, int row)
{
    const int x = tile[LEFT] + col, y = tile[TOP] + row;
    const bool inside = x >= 0 && x < tile[WIDTH] && y >= 0 && y < tile[HEIGHT];
    return inside ? heights[tile[BASE] + y * tile[WIDTH] + x] : NAN;
}

/* BANDS * SIDE items, each for one column of a band of rows. */
__kernel void predict(__global const float *heights, __global const int *tiles, uint nodata,
                      __global uchar *bytes, __global uint *tables)
{
    __global const int *tile = tiles + get_global_id(1) * TILE_FIELDS;
    const int col = convert_int(get_global_id(0) % SIDE);
    const int top = convert_int(get_global_id(0) / SIDE) * BAND_ROWS;
    bytes += TILE_START;
    bool valid = false;
    for (int row = top; row < top + BAND_ROWS; row++) {
        const float z = height_at(heights, tile, col, row);
        const float left = height_at(heights, tile, (col + SIDE - 1) % SIDE, row);
        const uint bits = isnan(z) ? nodata : as_uint(z);
        /* The first byte of a plane follows the last byte of the plane before it. */
        const uint before = (isnan(left) ? nodata : as_uint(left)) >> (col == 0 ? 8 : 0);
        for (int plane = 0; plane < 4; plane++) {
            const uint step = (bits >> (24 - 8 * plane)) - (before >> (24 - 8 * plane));
            bytes[(4 * row + plane) * SIDE + col] = convert_uchar(step & 255u);
        }
        valid |= !isnan(z);
    }
    if (valid)
        atomic_or(table_of(tables) + FLAGS, HAS_HEIGHTS);
}

enum { HASH_BITS = 12, COMPARED = 24, ROWS_BEFORE_BAND = 8, NEIGHBOURS = 7 };
/* Terrain most often repeats the bytes just before, or those just above. */
__constant int NEIGHBOUR[NEIGHBOURS] = {1, 4 * SIDE, 2, 3, 4, 4 * SIDE - 1, 4 * SIDE + 1};

static uint hash_at(__global const uchar *bytes, int at)
{
    uint word = 0u;
    for (int byte = 0; byte < SHORTEST_MATCH; byte++)
        word = word << 8 | bytes[at + byte];
    return word * 2654435761u >> (32 - HASH_BITS);
}

/* Return the distance of the longest match among the neighbours and `latest`, or 0. */
static int best_distance(__global const uchar *bytes, int at, int latest)
{
    const int most = min(SIDE - at % SIDE, convert_int(COMPARED));
    int best = 0, longest = SHORTEST_MATCH - 1;
    for (int number = 0; number <= NEIGHBOURS && longest < most; number++) {
        const int distance = number < NEIGHBOURS ? NEIGHBOUR[number] : at - latest;
        int length = 0;
        if (distance <= min(at, convert_int(FARTHEST_MATCH)))
            while (length < most && bytes[at + length] == bytes[at + length - distance])
                length++;
        best = length > longest ? distance : best;
        longest = max(longest, length);
    }
    return best;
}

/* 4 * BANDS groups, each for one plane of a band of rows. */
__kernel void find_matches(__global const uchar *bytes, __global ushort *distances)
{
    __local int latest[1 << HASH_BITS]; /* where each hash last stood, in the rows above */
    const int first = convert_int(get_local_id(0)), step = convert_int(get_local_size(0));
    const int plane = convert_int(get_group_id(0) % 4);
    const int top = convert_int(get_group_id(0) / 4) * BAND_ROWS;
    bytes += TILE_START;
    distances += TILE_START;
    for (int hash = first; hash < 1 << HASH_BITS; hash += step)
        latest[hash] = -1;

    for (int row = max(top - ROWS_BEFORE_BAND, 0); row < top + BAND_ROWS; row++) {
        const int start = (4 * row + plane) * SIDE, last = start + SIDE - SHORTEST_MATCH;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int at = start + first; at < start + SIDE && row >= top; at += step) {
            const int above = at > last ? -1 : latest[hash_at(bytes, at)];
            distances[at] = convert_ushort(best_distance(bytes, at, above));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int at = start + first; at <= last; at += step)
            atomic_max(latest + hash_at(bytes, at), at);
    }
}

/* ---- Reading a strip as tokens ---- */

typedef struct {
    __global const uchar *bytes;
    __global const ushort *distances;
    int length, distance;  /* of the match that has no tokens yet, or zeros */
    uint sum, running_sum; /* for Adler-32 */
} Strip;

typedef struct {
    int symbol;
    uint extra, extra_bits;
} Token;

/* Each byte yields the match that ends before it, if any, and then itself unless it is in one. */
typedef struct {
    bool has_match;
    Token length, distance;
    uint literal;
} Tokens;

#define NO_BYTE 256u

static Strip open_strip(__global const uchar *bytes, __global const ushort *distances)
{
    const size_t start = TILE_START + get_global_id(0) * SIDE;
    const Strip strip = {bytes + start, distances + start, 0, 0, 0u, 0u};
    return strip;
}

/* Return the token for `value`, where symbols from `first` on come 2 ** `shift` to a bit length. */
static Token token_for(int value, int first, int shift)
{
    const int extra_bits = max(31 - shift - clz(value), 0);
    const Token token = {first + (extra_bits << shift) + (value >> extra_bits),
                         convert_uint(value & ((1 << extra_bits) - 1)), convert_uint(extra_bits)};
    return token;
}

/* Tokenise one byte. Call it SIDE + 1 times, so that all strips run in lockstep on a GPU. */
static Tokens advance(Strip *strip, int pixel)
{
    const uint byte = pixel < SIDE ? strip->bytes[pixel] : NO_BYTE;
    if (pixel < SIDE) {
        strip->sum += byte;
        strip->running_sum += strip->sum;
    }
    Tokens tokens = {false, {0, 0u, 0u}, {0, 0u, 0u}, NO_BYTE};
    if (strip->distance != 0) {
        if (strip->length < LONGEST_MATCH && byte == strip->bytes[pixel - strip->distance]) {
            strip->length++;
            return tokens;
        }
        tokens.has_match = true;
        tokens.length.symbol = LENGTHS - 1;
        if (strip->length < LONGEST_MATCH)
            tokens.length = token_for(strip->length - 3, END + 1, 2);
        tokens.distance = token_for(strip->distance - 1, LENGTHS, 1);
    }
    strip->length = 1;
    strip->distance = pixel < SIDE ? strip->distances[pixel] : 0;
    tokens.literal = strip->distance == 0 ? byte : NO_BYTE;
    return tokens;
}

/* STRIPS items. */
__kernel void count_strips(__global const uchar *bytes, __global const ushort *distances,
                           __global uint *tables)
{
    __local uint counts[SYMBOLS];
    for (size_t symbol = get_local_id(0); symbol < SYMBOLS; symbol += get_local_size(0))
        counts[symbol] = 0u;
    barrier(CLK_LOCAL_MEM_FENCE);

    Strip strip = open_strip(bytes, distances);
    for (int pixel = 0; pixel <= SIDE; pixel++) {
        const Tokens tokens = advance(&strip, pixel);
        if (tokens.has_match) {
            atomic_inc(counts + tokens.length.symbol);
            atomic_inc(counts + tokens.distance.symbol);
        }
        if (tokens.literal != NO_BYTE)
            atomic_inc(counts + tokens.literal);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (size_t symbol = get_local_id(0); symbol < SYMBOLS; symbol += get_local_size(0))
        atomic_add(table_of(tables) + COUNTS + symbol, counts[symbol]);
    if (get_global_id(0) == 0)
        atomic_or(table_of(tables) + FLAGS, IS_COUNTED);
}

/* ---- Huffman codes ---- */

static uint reversed(uint bits, uint length)
{
    uint result = 0u;
    for (uint bit = 0u; bit < length; bit++)
        result |= ((bits >> bit) & 1u) << (length - 1u - bit);
    return result;
}

/* Build a Huffman tree over `leaves` ascending weights, by the two-queue method. Store each node's
 * depth in `links`, and return the greatest. */
static uint grow_tree(__local uint *weights, __local uint *links, int leaves)
{
    const int root = 2 * leaves - 2;
    int leaf = 0, inner = leaves;
    for (int node = leaves; node <= root; node++) {
        uint weight = 0u;
        for (int child = 0; child < 2; child++) {
            const bool take_leaf =
                leaf < leaves && (inner == node || weights[leaf] <= weights[inner]);
            const int taken = take_leaf ? leaf++ : inner++;
            weight += weights[taken];
            links[taken] = convert_uint(node);
        }
        weights[node] = weight;
    }
    uint deepest = 0u;
    links[root] = 0u;
    for (int node = root - 1; node >= 0; node--) {
        links[node] = links[links[node]] + 1u;
        deepest = max(deepest, links[node]);
    }
    return deepest;
}

/* Two groups: one for literals and lengths, and one for distances. */
__kernel void make_codes(__global uint *tables)
{
    __local uint counts[LENGTHS], order[LENGTHS], weights[2 * LENGTHS], links[2 * LENGTHS];
    __global uint *table = table_of(tables) + get_group_id(0) * LENGTHS;
    const int symbols = get_group_id(0) == 0 ? LENGTHS : DISTANCES;
    const int first = convert_int(get_local_id(0)), step = convert_int(get_local_size(0));
    /* A code is complete only with two symbols or more. */
    for (int symbol = first; symbol < symbols; symbol += step)
        counts[symbol] = max(table[COUNTS + symbol], symbol < 2 || symbol == END ? 1u : 0u);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int symbol = first; symbol < symbols; symbol += step) {
        int rank = 0;
        for (int other = 0; other < symbols; other++)
            rank += counts[other] < counts[symbol] + (other < symbol ? 1u : 0u) ? 1 : 0;
        order[rank] = convert_uint(symbol);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (first != 0)
        return;

    int unused = 0;
    while (counts[order[unused]] == 0u)
        unused++;
    /* Overstating the rarest symbols makes the tree shallower. */
    uint least = 16u;
    do {
        least *= 2u;
        for (int rank = unused; rank < symbols; rank++)
            weights[rank - unused] = max(counts[order[rank]], least);
    } while (grow_tree(weights, links, symbols - unused) > LONGEST_CODE);

    /* Assign canonical codes, reusing `counts` for lengths and `weights` for the next codes. */
    for (int length = 0; length <= LONGEST_CODE; length++)
        weights[length] = 0u;
    for (int rank = unused; rank < symbols; rank++) {
        counts[order[rank]] = links[rank - unused];
        weights[links[rank - unused]]++;
    }
    uint code = 0u;
    for (int length = 1; length <= LONGEST_CODE; length++) {
        const uint how_many = weights[length];
        weights[length] = code;
        code = (code + how_many) << 1;
    }
    for (int symbol = 0; symbol < symbols; symbol++) {
        const uint length = counts[symbol];
        table[CODES + symbol] = reversed(weights[length]++, length) | (length << 16);
    }
}

/* ---- Sizes and offsets ---- */

static uint bits_of(__global const uint *codes, Token token)
{
    return (codes[token.symbol] >> 16) + token.extra_bits;
}

/* STRIPS items. */
__kernel void measure_strips(__global const uchar *bytes, __global const ushort *distances,
                             __global uint *tables, __global uint *strips)
{
    __global const uint *codes = table_of(tables) + CODES;
    Strip strip = open_strip(bytes, distances);
    uint bits = 0u;
    for (int pixel = 0; pixel <= SIDE; pixel++) {
        const Tokens tokens = advance(&strip, pixel);
        if (tokens.has_match)
            bits += bits_of(codes, tokens.length) + bits_of(codes, tokens.distance);
        bits += tokens.literal == NO_BYTE ? 0u : codes[tokens.literal] >> 16;
    }
    __global uint *record = strip_record(strips, get_global_id(0));
    record[BITS] = bits;
    record[SUM] = strip.sum;
    record[RUNNING_SUM] = strip.running_sum;
}

/* A Stretch holds the bit count and the partial Adler-32 sums of consecutive strips. */
typedef struct {
    uint bits, sum, running_sum;
} Stretch;

/* Return the totals of `before` followed by `after`, which covers `bytes` uncompressed bytes. */
static Stretch joined(Stretch before, Stretch after, uint bytes)
{
    const uint carried = bytes % ADLER_MODULUS * before.sum % ADLER_MODULUS;
    const Stretch both = {before.bits + after.bits, (before.sum + after.sum) % ADLER_MODULUS,
                          (before.running_sum + carried + after.running_sum) % ADLER_MODULUS};
    return both;
}

/* One group. Replace each strip's BITS with its offset in its tile, and find the size and sum. */
__kernel void lay_out(__global uint *tables, __global uint *strips, __global uint *sizes)
{
    __local uint bits[LARGEST_GROUP], sums[LARGEST_GROUP], running_sums[LARGEST_GROUP];
    const uint me = convert_uint(get_local_id(0));
    const uint share = STRIPS / convert_uint(get_local_size(0));
    Stretch mine = {0u, 0u, 0u};
    for (uint number = me * share; number < (me + 1u) * share; number++) {
        __global const uint *record = strip_record(strips, number);
        const Stretch strip = {record[BITS], record[SUM], record[RUNNING_SUM]};
        mine = joined(mine, strip, SIDE);
    }
    bits[me] = mine.bits;
    sums[me] = mine.sum;
    running_sums[me] = mine.running_sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    Stretch before = {HEADER_BITS, 1u, 0u};
    for (uint other = 0u; other < me; other++) {
        const Stretch theirs = {bits[other], sums[other], running_sums[other]};
        before = joined(before, theirs, share * SIDE);
    }
    uint bit = before.bits;
    for (uint number = me * share; number < (me + 1u) * share; number++) {
        __global uint *record = strip_record(strips, number);
        const uint length = record[BITS];
        record[BITS] = bit;
        bit += length;
    }
    if ((me + 1u) * share != STRIPS)
        return;
    __global uint *table = table_of(tables);
    const Stretch whole = joined(before, mine, share * SIDE);
    table[ADLER] = (whole.running_sum << 16) | whole.sum;
    const uint size = (bit + (table[CODES + END] >> 16) + 7u) / 8u + 8u;
    sizes[get_global_id(1)] = table[FLAGS] == (HAS_HEIGHTS | IS_COUNTED) ? size : 0u;
}

/* ---- Writing ---- */

typedef struct {
    __global uint *out;
    uint word, capacity, used;
    ulong bits;
} Pen;

static Pen pen_at(__global uint *out, uint capacity, uint tile_start, uint bit)
{
    bit += tile_start % 4u * 8u;
    const Pen pen = {out, tile_start / 4u + bit / 32u, capacity, bit % 32u, 0ul};
    return pen;
}

/* The write is atomic because neighbouring strips can share a word. */
static void flush(Pen *pen)
{
    const uint word = convert_uint(pen->bits & 0xFFFFFFFFul);
    if (word != 0u && pen->word < pen->capacity)
        atomic_or(pen->out + pen->word, word);
}

static void put(Pen *pen, uint bits, uint count)
{
    pen->bits |= convert_ulong(bits) << pen->used;
    pen->used += count;
    if (pen->used >= 32u) {
        flush(pen);
        pen->word++;
        pen->bits >>= 32;
        pen->used -= 32u;
    }
}

static void put_code(Pen *pen, uint code) { put(pen, code & 0xFFFFu, code >> 16); }

static void put_token(Pen *pen, __global const uint *codes, Token token)
{
    put_code(pen, codes[token.symbol]);
    put(pen, token.extra, token.extra_bits);
}

static void put_header(Pen *pen, __global const uint *codes, uint size)
{
    put(pen, size - 8u, 32u);
    put(pen, 0x0178u, 16u);
    put(pen, 5u, 3u); /* the last block, with its own codes */
    put(pen, LENGTHS - 257u, 5u);
    put(pen, DISTANCES - 1u, 5u);
    put(pen, 15u, 4u);
    /* The three repeat symbols come first, and are not used. Every length takes four bits. */
    for (int symbol = 0; symbol < 19; symbol++)
        put(pen, symbol < 3 ? 0u : 4u, 3u);
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
        put(pen, reversed(codes[symbol] >> 16, 4u), 4u);
}

/* STRIPS items. */
__kernel void write_strips(__global const uchar *bytes, __global const ushort *distances,
                           __global uint *tables, __global uint *strips,
                           __global const uint *sizes, __global uint *out, uint capacity)
{
    const uint size = sizes[get_global_id(1)];
    if (size == 0u)
        return;
    uint start = 0u;
    for (size_t earlier = 0; earlier < get_global_id(1); earlier++)
        start += sizes[earlier];
    __global const uint *table = table_of(tables);

    const bool is_first = get_global_id(0) == 0;
    const uint bit = is_first ? 0u : strip_record(strips, get_global_id(0))[BITS];
    Pen pen = pen_at(out, capacity, start, bit);
    if (is_first)
        put_header(&pen, table + CODES, size);
    Strip strip = open_strip(bytes, distances);
    for (int pixel = 0; pixel <= SIDE; pixel++) {
        const Tokens tokens = advance(&strip, pixel);
        if (tokens.has_match) {
            put_token(&pen, table + CODES, tokens.length);
            put_token(&pen, table + CODES, tokens.distance);
        }
        if (tokens.literal != NO_BYTE)
            put_code(&pen, table[CODES + tokens.literal]);
    }
    if (get_global_id(0) == STRIPS - 1) {
        put_code(&pen, table[CODES + END]);
        put(&pen, 0u, (8u - pen.used % 8u) % 8u);
        for (uint byte = 0u; byte < 8u; byte++) /* Adler-32 is big-endian, and comes twice */
            put(&pen, (table[ADLER] >> (24u - byte % 4u * 8u)) & 255u, 8u);
    }
    flush(&pen);
}
