// Decompresses one zlib stream with a whole block of threads.
//
// Deflate blocks are taken one after another. Within one, each thread decodes a span of bits from a
// guess, and then again from where the span before it ended, until no span's end moves. Huffman
// codes fall into step within a few symbols, so that takes a few turns. Threads then write a mark
// for each byte: the byte itself, or how far back its copy is. A second pass follows the marks.

// A mark below this is a byte. Any other is a distance plus this, less one.
enum { FIRST_DISTANCE = 256 };
// The marks are followed this many at a time.
enum { CHUNK = 8 * THREADS };
enum { LEAST_SPAN_BITS = 128, MOST_SPAN_BITS = 640 };
enum { LITERAL_CODES = 288, DISTANCE_CODES = 32, LENGTH_CODES = 19 };

// Reads bits from the least significant up.
struct Bits {
    const u32* next;
    u64 buffer;
    u32 count, position;

    __device__ Bits(const u32* words, u32 bit)
        : next(words + bit / 32 + 1),
          buffer(words[bit / 32] >> bit % 32),
          count(32 - bit % 32),
          position(bit) {}

    __device__ u32 peek() {
        if (count < 32) buffer |= (u64)*next++ << count, count += 32;
        return buffer;
    }

    __device__ void skip(u32 bits) { buffer >>= bits, count -= bits, position += bits; }

    __device__ u32 take(u32 bits) {
        const u32 value = peek() & ((1u << bits) - 1);
        skip(bits);
        return value;
    }
};

enum Alphabet { LITERALS, DISTANCES, CODE_LENGTHS };
enum Kind { PLAIN, MATCH, END_OF_BLOCK, INVALID };

// What a code means: its base value (16 bits), above its kind (4), its extra bits (4), and its own
// bits (8).
typedef u32 Meaning;

DEVICE Meaning meaning(u32 base, Kind kind, u32 extra_bits) {
    return base << 16 | kind << 12 | extra_bits << 8;
}
DEVICE u32 kind_of(Meaning m) { return m >> 12 & 15; }
DEVICE u32 extra_bits_of(Meaning m) { return m >> 8 & 15; }
DEVICE u32 code_bits_of(Meaning m) { return m & 255; }

DEVICE Meaning meaning_of(Alphabet alphabet, u32 symbol) {
    if (alphabet == DISTANCES) {
        const u32 extra = max(symbol / 2, 1u) - 1;
        const u32 base = symbol < 2 ? symbol + 1 : ((2 + symbol % 2) << extra) + 1;
        return meaning(base, symbol < 30 ? PLAIN : INVALID, symbol < 30 ? extra : 0);
    }
    if (alphabet == CODE_LENGTHS || symbol < 256) return meaning(symbol, PLAIN, 0);
    if (symbol == 256 || symbol > 285) return meaning(0, symbol == 256 ? END_OF_BLOCK : INVALID, 0);
    const u32 index = symbol - 257, extra = max(index / 4, 1u) - 1;
    if (symbol == 285) return meaning(258, MATCH, 0);
    return meaning(index < 4 ? index + 3 : ((4 + index % 4) << extra) + 3, MATCH, extra);
}

// A canonical Huffman code.
template <u32 SYMBOLS, u32 LOOKUP_BITS>
struct Code {
    // By the next bits of the stream, or 0 if the code is longer than those.
    Meaning lookup[1 << LOOKUP_BITS];
    // In the order of their codes.
    Meaning sorted[SYMBOLS];
    // For each length: the least 15 bits that start with no code of up to that length, how many
    // codes have it, and how many are shorter.
    u32 limits[16], counts[16], shorter[16];

    // Finds a code of `first` to `last` bits, or returns `otherwise`.
    __device__ __forceinline__ Meaning search(u32 bits, u32 first, u32 last,
                                              Meaning otherwise) const {
        const u32 code = __brev(bits) >> 17;
        u32 len = first;
#pragma unroll
        for (u32 other = first; other <= last; other++) len += code >= limits[other];
        if (len > last) return otherwise;
        return sorted[shorter[len] + ((code - limits[len - 1]) >> (15 - len))];
    }

    __device__ __forceinline__ Meaning find(u32 bits) const {
        const Meaning found = lookup[bits % (1 << LOOKUP_BITS)];
        return found ? found : search(bits, LOOKUP_BITS + 1, 15, meaning(0, INVALID, 0) | 1);
    }

    // All threads call this. Returns whether the lengths make a code that the host accepts too.
    __device__ __forceinline__ bool build(Alphabet alphabet, const u8* lengths, u32 count) {
        if (threadIdx.x < 16) counts[threadIdx.x] = 0;
        __syncthreads();
        for (u32 symbol = threadIdx.x; symbol < count; symbol += THREADS)
            if (lengths[symbol]) atomicAdd(counts + lengths[symbol], 1u);
        __syncthreads();
        if (threadIdx.x < 16) {
            u32 limit = 0, before = 0;
            for (u32 len = 1; len <= threadIdx.x; len++)
                limit += counts[len] << (15 - len), before += counts[len - 1];
            limits[threadIdx.x] = limit, shorter[threadIdx.x] = before;
        }
        __syncthreads();
        // A block with one distance, or none, has an incomplete code for them.
        const bool is_lone = limits[15] == limits[1] && counts[1] < 2 && alphabet == DISTANCES;
        if (limits[15] != 1 << 15 && !is_lone) return false;

        for (u32 symbol = threadIdx.x; symbol < count; symbol += THREADS) {
            const u32 len = lengths[symbol];
            if (len == 0) continue;
            u32 place = shorter[len];
#pragma unroll 8
            for (u32 earlier = 0; earlier < symbol; earlier++) place += lengths[earlier] == len;
            sorted[place] = meaning_of(alphabet, symbol) | len;
        }
        __syncthreads();
        for (u32 bits = threadIdx.x; bits < 1 << LOOKUP_BITS; bits += THREADS)
            lookup[bits] = search(bits, 1, LOOKUP_BITS, 0);
        __syncthreads();
        return true;
    }
};

// What decoding a span has found.
struct SpanResult {
    // The bit after its last symbol.
    u32 exit;
    // The bytes that it gives, up to its first symbol that is neither a literal nor a match.
    u32 bytes;
    // The kind of that symbol, and the bit after it.
    u32 stop_kind, stop_bit;
};

struct InflateShared {
    Code<LITERAL_CODES, 11> literals;
    Code<DISTANCE_CODES, 9> distances;
    Code<LENGTH_CODES, 7> code_lengths;
    u8 lengths[LITERAL_CODES + DISTANCE_CODES];
    u32 exits[THREADS];
    u16 chunk[CHUNK];
    // What one thread has found for all.
    u32 first_stop, next_bit, next_kind, checksums[2];
};

// Every thread has the same values in this, and so takes the same way through it.
struct Inflater {
    InflateShared& shared;
    const u32* words;
    // In bits. The end is that of the deflate blocks, before the checksum.
    u32 position, end;
    u16* marks;
    u32 written, plain_len;

    // Decodes the symbols that start from `entry` to before `span_end`. If WRITES, it writes their
    // marks from `out` on, and ends at its stop. Otherwise it goes on past a stop, which may be a
    // wrong guess's.
    template <bool WRITES>
    __device__ __forceinline__ SpanResult walk(u32 entry, u32 span_end, u32 out) const {
        SpanResult result = {entry, 0, PLAIN, 0};
        if (entry >= span_end) return result;
        Bits bits(words, entry);
        u32 bytes = 0;
        while (bits.position < span_end) {
            const u32 ahead = bits.peek();
            const Meaning first = shared.literals.find(ahead);
            u32 kind = kind_of(first);
            const u32 value =
                (first >> 16) + (ahead >> code_bits_of(first) & ((1u << extra_bits_of(first)) - 1));
            bits.skip(code_bits_of(first) + extra_bits_of(first));
            if (kind == PLAIN) {
                if (WRITES) marks[out + bytes] = value;
                bytes++;
                continue;
            }
            if (kind == MATCH) {
                const u32 more = bits.peek();
                const Meaning second = shared.distances.find(more);
                const u32 distance = (second >> 16) + (more >> code_bits_of(second) &
                                                       ((1u << extra_bits_of(second)) - 1));
                bits.skip(code_bits_of(second) + extra_bits_of(second));
                if (kind_of(second) == PLAIN && !(WRITES && distance > out + bytes)) {
                    // A match that overlaps itself points each byte at the first copy.
                    for (u32 i = 0, back = distance; WRITES && i < value; i++) {
                        if (i == back) back += distance;
                        marks[out + bytes + i] = FIRST_DISTANCE - 1 + back;
                    }
                    bytes += value;
                    continue;
                }
                kind = INVALID;
            }
            if (result.stop_kind == PLAIN) result = {0, bytes, kind, bits.position};
            if (WRITES) break;
        }
        result.exit = bits.position;
        if (result.stop_kind == PLAIN) result.bytes = bytes;
        return result;
    }

    // Decodes one span for each thread. Returns PLAIN if the deflate block goes on after them.
    __device__ __forceinline__ u32 decode_spans() {
        const u32 even_share = (end - position + THREADS - 1) / THREADS;
        const u32 span_bits = min(max(even_share, (u32)LEAST_SPAN_BITS), (u32)MOST_SPAN_BITS);
        u32 entry = position + threadIdx.x * span_bits;
        const u32 span_end = min(entry + span_bits, end);
        const bool has_span = entry < end;
        SpanResult result;
        if (threadIdx.x == 0) shared.first_stop = THREADS - 1;
        // Each turn settles at least one more span.
        for (bool has_moved = true; __syncthreads_or(has_moved);) {
            if (has_moved) result = walk<false>(entry, span_end, 0);
            shared.exits[threadIdx.x] = result.exit;
            __syncthreads();
            has_moved = has_span && threadIdx.x > 0 && shared.exits[threadIdx.x - 1] != entry;
            if (has_moved) entry = shared.exits[threadIdx.x - 1];
        }
        if (result.stop_kind != PLAIN) atomicMin(&shared.first_stop, threadIdx.x);
        __syncthreads();
        const u32 last = shared.first_stop;
        const bool counts = threadIdx.x <= last;
        const u32 out = block_sum_before(counts ? result.bytes : 0, written);
        if (written > plain_len) return INVALID;

        if (counts) result = walk<true>(entry, span_end, out);
        if (threadIdx.x == last) {
            shared.next_kind = result.stop_kind;
            shared.next_bit = result.stop_kind == PLAIN ? result.exit : result.stop_bit;
        }
        if (__syncthreads_or(counts && result.stop_kind == INVALID)) return INVALID;
        position = shared.next_bit;
        return position > end ? INVALID : shared.next_kind;
    }

    // One thread reads the lengths of a dynamic block's codes. Returns the bit after them, or past
    // the end if they are wrong.
    __device__ __forceinline__ u32 read_lengths(u32 count) const {
        Bits bits(words, position);
        for (u32 done = 0; done < count && bits.position <= end;) {
            const Meaning found = shared.code_lengths.find(bits.peek());
            const u32 symbol = found >> 16;
            bits.skip(code_bits_of(found));
            if (symbol < 16) {
                shared.lengths[done++] = symbol;
                continue;
            }
            const u32 run = symbol == 18 ? 11 + bits.take(7) : 3 + bits.take(symbol == 16 ? 2 : 3);
            if (done + run > count || (symbol == 16 && done == 0)) return end + 1;
            const u32 len = symbol == 16 ? shared.lengths[done - 1] : 0;
            for (u32 i = 0; i < run; i++) shared.lengths[done++] = len;
        }
        return bits.position;
    }

    __device__ __forceinline__ bool read_codes(bool is_dynamic) {
        u32 literals = LITERAL_CODES, distances = DISTANCE_CODES;
        if (is_dynamic) {
            Bits bits(words, position);
            literals = 257 + bits.take(5), distances = 1 + bits.take(5);
            const u32 given = 4 + bits.take(4), own = threadIdx.x;
            position = bits.position + 3 * given;
            if (literals > 286 || distances > 30 || position > end) return false;
            if (own < LENGTH_CODES) {
                // They come in the order 16, 17, 18, 0, 8, 7, 9, 6, 10, 5 and so on.
                const u32 symbol = own < 3    ? 16 + own
                                   : own == 3 ? 0
                                   : own % 2  ? 9 - own / 2
                                              : 6 + own / 2;
                shared.lengths[symbol] =
                    own < given ? Bits(words, bits.position + 3 * own).take(3) : 0;
            }
            if (!shared.code_lengths.build(CODE_LENGTHS, shared.lengths, LENGTH_CODES))
                return false;
            if (threadIdx.x == 0) shared.next_bit = read_lengths(literals + distances);
            __syncthreads();
            position = shared.next_bit;
            if (position > end) return false;
        } else {
            for (u32 i = threadIdx.x; i < literals + distances; i += THREADS)
                shared.lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < literals ? 8 : 5;
        }
        return shared.literals.build(LITERALS, shared.lengths, literals) &&
               shared.distances.build(DISTANCES, shared.lengths + literals, distances);
    }

    __device__ __forceinline__ bool copy_stored_block() {
        const u8* const bytes = reinterpret_cast<const u8*>(words) + (position + 7) / 8;
        const u32 len = bytes[0] | bytes[1] << 8, complement = bytes[2] | bytes[3] << 8;
        position = ((position + 7) / 8 + 4 + len) * 8;
        if ((len ^ complement) != 0xffff || position > end || written + len > plain_len)
            return false;
        for (u32 i = threadIdx.x; i < len; i += THREADS) marks[written + i] = bytes[4 + i];
        written += len;
        return true;
    }

    // Returns whether the blocks are sound, and give exactly the bytes expected.
    __device__ __forceinline__ bool write_marks() {
        // A block takes microseconds however short it is, so a stream of very many is left to the
        // host.
        u32 blocks_left = 64 + (end - position) / 2048;
        for (bool is_last = false; !is_last;) {
            if (position + 3 > end || blocks_left-- == 0) return false;
            const u32 header = Bits(words, position).take(3), type = header >> 1;
            position += 3, is_last = header & 1;
            __syncthreads();
            if (type == 0) {
                if (!copy_stored_block()) return false;
                continue;
            }
            if (type == 3 || !read_codes(type == 2)) return false;
            u32 kind = PLAIN;
            while (kind == PLAIN && position < end) kind = decode_spans();
            if (kind != END_OF_BLOCK) return false;
        }
        return written == plain_len && position + 8 > end;
    }

    // Follows the marks, and returns the Adler-32 checksum of the bytes. `plain` may start CHUNK
    // bytes before the marks, since it then overwrites only those that have been followed.
    __device__ __forceinline__ u32 follow_marks(u8* plain) const {
        enum { PER_THREAD = CHUNK / THREADS, MODULUS = 65521 };
        volatile u16* const chunk = shared.chunk;
        u64 sum = 0, weighted = 0;
        if (threadIdx.x < 2) shared.checksums[threadIdx.x] = 0;
        for (u32 start = 0; start < plain_len; start += CHUNK) {
            u32 own[PER_THREAD];
            __syncthreads();
#pragma unroll
            for (u32 n = 0, i = threadIdx.x; n < PER_THREAD; n++, i += THREADS)
                own[n] = start + i < plain_len ? marks[start + i] : 0;
            // Bytes of earlier chunks are final.
#pragma unroll
            for (u32 n = 0, i = threadIdx.x; n < PER_THREAD; n++, i += THREADS)
                if (own[n] >= FIRST_DISTANCE + i)
                    own[n] = plain[start + i - (own[n] - FIRST_DISTANCE + 1)];
#pragma unroll
            for (u32 n = 0, i = threadIdx.x; n < PER_THREAD; n++, i += THREADS) chunk[i] = own[n];
            __syncthreads();
            // The rest point within the chunk. Any value that a mark has had is true, so threads
            // need not wait for each other, and each jump that one stores shortens the way for the
            // others.
#pragma unroll
            for (u32 n = 0, i = threadIdx.x; n < PER_THREAD; n++, i += THREADS) {
                while (own[n] >= FIRST_DISTANCE) {
                    const u32 back = own[n] - FIRST_DISTANCE + 1, there = chunk[i - back];
                    chunk[i] = own[n] = there < FIRST_DISTANCE ? there : there + back;
                }
                if (start + i >= plain_len) continue;
                plain[start + i] = own[n];
                sum += own[n], weighted += (u64)own[n] * (plain_len - start - i);
            }
        }
        atomicAdd(shared.checksums, (u32)(sum % MODULUS));
        atomicAdd(shared.checksums + 1, (u32)(weighted % MODULUS));
        __syncthreads();
        return (shared.checksums[0] + 1) % MODULUS | (shared.checksums[1] + plain_len) % MODULUS
                                                         << 16;
    }
};

// Inflates the `len` bytes at `offset` from `words` to the first `plain_len` bytes of `out`, which
// has room for twice as many and a CHUNK. Returns whether the stream is sound, checksum included.
DEVICE bool inflate(const u32* words, u32 offset, u32 len, u8* out, u32 plain_len) {
    __shared__ InflateShared shared;
    if (len < 7) return false;
    const u8 *header = reinterpret_cast<const u8*>(words) + offset, *trailer = header + len - 4;
    const bool is_deflate = (header[0] & 0x8f) == 8 && (header[0] << 8 | header[1]) % 31 == 0;
    const bool needs_dictionary = header[1] & 32;
    Inflater inflater = {shared,
                         words,
                         8 * (offset + 2),
                         8 * (offset + len - 4),
                         reinterpret_cast<u16*>(out + CHUNK),
                         0,
                         plain_len};
    if (!is_deflate || needs_dictionary || !inflater.write_marks()) return false;
    const u32 checksum = (u32)trailer[0] << 24 | trailer[1] << 16 | trailer[2] << 8 | trailer[3];
    return inflater.follow_marks(out) == checksum;
}
