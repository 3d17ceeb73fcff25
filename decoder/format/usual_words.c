#include "decoder/format/usual_words.h"

#include <immintrin.h>
#include <pthread.h>

#include "decoder/flow/block_log_record.h"
#include "decoder/format/block_chunk.h"
#include "decoder/format/varint.h"

#define WITH_AVX2 __attribute__((target("avx2,popcnt,bmi,bmi2")))
#define LANES 8
#define GROUP_WORDS 32
#define IN_EACH_LANE __attribute__((vector_size(LANES * sizeof(uint32_t))))
/* The kind of a word shows in its top byte. */
#define TOP_SHIFT 24
#define TOP_LEAVE (record_head(RECORD_LEAVE) >> TOP_SHIFT)
#define TOP_TIME (record_head(RECORD_TIME) >> TOP_SHIFT)
#define TOP_SHARED (record_head(RECORD_SHARED_TIME) >> TOP_SHIFT)
#define TOP_MORE (RECORD_MORE >> TOP_SHIFT)
/* A SHARED_TIME comes this many words after the ENTER whose time it takes. */
#define SHARING_DISTANCE 4
#define TIME_BITS_MASK 0xffffff
#define TWO_BYTE_LIMIT (1 << 14)

/* Returns the second word of a TIME, without the bits that it has of the time's low half. */
static uint32_t high_word(uint32_t high)
{
	return high == USUAL_NO_TIMES ? UINT32_MAX : RECORD_MORE | high << 8;
}

/* Takes back the words from the last ENTER before `taken` on, since its time may be still to come.
 * Returns where that ENTER is. */
static size_t take_back(const uint32_t *words, size_t taken, struct usual_split *out)
{
	for (bool found = false; taken && !found;) {
		uint32_t word = words[--taken], top = word >> TOP_SHIFT;
		found = word < RECORD_HEAD;
		out->time_count -= top == TOP_TIME;
		out->word_count -= found || top == TOP_LEAVE;
	}
	/* The ENTER before it may have given its time away. */
	if (taken > 2 && words[taken - 2] >> TOP_SHIFT == TOP_TIME)
		out->words[out->word_count - 1] |= STORED_TIMED;
	return taken;
}

static size_t split_plain(const uint32_t *words, size_t count, uint32_t high,
			  struct usual_split *result)
{
	struct usual_split out = {result->words, result->times};
	size_t i = 0;
	while (i + 2 < count) {
		uint32_t word = words[i];
		if (word >> TOP_SHIFT == TOP_SHARED && i >= SHARING_DISTANCE &&
		    words[i - 1] < RECORD_HEAD && words[i - 3] >> TOP_SHIFT == TOP_TIME) {
			out.words[out.word_count - 2] &= ~STORED_TIMED;
			out.words[out.word_count - 1] |= STORED_TIMED;
			i++;
			continue;
		}
		if (word >= STORED_TIMED && (!i || word >> TOP_SHIFT != TOP_LEAVE))
			break;
		bool timed = word < STORED_TIMED && words[i + 1] >> TOP_SHIFT == TOP_TIME &&
			     (words[i + 2] & ~0xff) == high_word(high);
		out.words[out.word_count++] = word | timed * STORED_TIMED;
		out.times[out.time_count] = (words[i + 1] & TIME_BITS_MASK) | words[i + 2]
										      << TOP_SHIFT;
		out.time_count += timed;
		i += timed ? 3 : 1;
	}
	*result = out;
	return take_back(words, i, result);
}

static size_t renumber_plain(uint32_t *words, size_t count, const uint32_t *numbers, size_t known)
{
	for (size_t i = 0; i < count; i++) {
		if (words[i] >= RECORD_HEAD)
			continue;
		path_id id = block_log_entered(words[i] & ~STORED_TIMED);
		if (id >= known || !numbers[id])
			return i;
		words[i] = numbers[id] << 1 | (words[i] & (STORED_TIMED | 1));
	}
	return count;
}

static uint8_t *put_times_plain(uint8_t *out, uint32_t *times, size_t count)
{
	for (uint32_t *time = times; time < times + count; time++) {
		*time = MAX(*time, time[-1]);
		out = varint_put(out, *time - time[-1]);
	}
	return out;
}

const struct usual_loops usual_loops_plain = {split_plain, renumber_plain, put_times_plain};

/* For each mask of lanes, these give the order that packs the marked lanes together, and the order
 * that packs 16-bit lanes so that only the marked ones keep their second byte. */
static struct {
	_Alignas(32) uint32_t lanes[1 << LANES][LANES];
	uint8_t bytes[1 << LANES][2 * LANES];
} packing;

static void make_packing(void)
{
	for (unsigned mask = 0; mask < 1 << LANES; mask++) {
		unsigned lanes = 0, bytes = 0;
		for (unsigned lane = 0; lane < LANES; lane++) {
			packing.bytes[mask][bytes++] = 2 * lane;
			if (mask >> lane & 1) {
				packing.bytes[mask][bytes++] = 2 * lane + 1;
				packing.lanes[mask][lanes++] = lane;
			}
		}
	}
}

typedef uint32_t IN_EACH_LANE lanes;
typedef int32_t IN_EACH_LANE signed_lanes;

static inline WITH_AVX2 lanes load(const uint32_t *words)
{
	return (lanes)_mm256_loadu_si256((const __m256i *)words);
}

/* Returns the top bit of each lane. */
static inline WITH_AVX2 unsigned top_bits(lanes values)
{
	return _mm256_movemask_ps((__m256)values);
}

/* Stores the lanes that `mask` marks, and returns the end of them. */
static inline WITH_AVX2 uint32_t *pack(uint32_t *out, lanes values, uint8_t mask)
{
	__m256i order = (__m256i)load(packing.lanes[mask]);
	_mm256_storeu_si256((__m256i *)out, _mm256_permutevar8x32_epi32((__m256i)values, order));
	return out + __builtin_popcountll(mask);
}

/* Each mask has a bit for each word of two groups in a row, which says that it is of that kind. */
struct word_kinds {
	uint64_t enter, time, shared;
	uint64_t kept, unusual;
};

static inline WITH_AVX2 __m256i tops_of(const uint32_t *words)
{
	return (__m256i)(load(words) >> TOP_SHIFT);
}

static inline WITH_AVX2 uint64_t bytes_equal(__m256i bytes, uint8_t value)
{
	return (uint64_t)_mm256_movemask_epi8(
		       _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8((char)value)))
	       << GROUP_WORDS;
}

/* Drops the first group, and adds the one at `words`. */
static inline WITH_AVX2 void sort_group(struct word_kinds *kinds, const uint32_t *words)
{
	const __m256i tops = _mm256_permutevar8x32_epi32(
		_mm256_packus_epi16(_mm256_packus_epi32(tops_of(words), tops_of(words + 8)),
				    _mm256_packus_epi32(tops_of(words + 16), tops_of(words + 24))),
		_mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
	const uint64_t enter = bytes_equal(tops & _mm256_set1_epi8((char)TOP_MORE), 0),
		       kept = enter | bytes_equal(tops, TOP_LEAVE),
		       more = bytes_equal(tops, TOP_MORE);
	kinds->enter = kinds->enter >> GROUP_WORDS | enter;
	kinds->time = kinds->time >> GROUP_WORDS | bytes_equal(tops, TOP_TIME);
	kinds->shared = kinds->shared >> GROUP_WORDS | bytes_equal(tops, TOP_SHARED);
	kinds->kept = kinds->kept >> GROUP_WORDS | kept;
	const uint64_t timing =
		kinds->time | (kinds->shared & kinds->time << (SHARING_DISTANCE - 1));
	const uint64_t unusual =
		~(kept | more | (timing & kinds->enter << 1)) | (more ^ kinds->time << 1);
	kinds->unusual = kinds->unusual >> GROUP_WORDS | (unusual >> GROUP_WORDS << GROUP_WORDS);
}

/* Stores those of the first group's words that `wanted` marks. */
static inline WITH_AVX2 void split_group(const struct word_kinds *kinds, const uint32_t *words,
					 uint32_t wanted, uint32_t **out, uint32_t **times)
{
	const uint32_t kept = kinds->kept & wanted, stamps = kinds->time & wanted;
	const uint32_t timed =
		(kinds->time >> 1 & ~(kinds->shared >> SHARING_DISTANCE)) | kinds->shared >> 1;
	const lanes bits = {1, 2, 4, 8, 16, 32, 64, 128};
#pragma GCC unroll 4
	for (unsigned i = 0; i < GROUP_WORDS; i += LANES) {
		const lanes word = load(words + i);
		/* A word that starts one byte later has the time's fourth byte on top. */
		const __m256i later =
			_mm256_loadu_si256((const void *)((const char *)(words + i) + 1));
		const __m256i time = _mm256_blendv_epi8((__m256i)word, later,
							_mm256_set1_epi32(~TIME_BITS_MASK));
		*out = pack(*out, word | ((lanes)((timed & bits << i) == bits << i) & STORED_TIMED),
			    kept >> i);
		*times = pack(*times, (lanes)time, stamps >> i);
	}
}

/* Whether bits 32-47 of the times that were taken from before `end` are all `high`. It is enough to
 * look at those of the last, unless a time went back. */
static WITH_AVX2 bool times_are_near(const uint32_t *end, uint32_t high,
				     const struct usual_split *split)
{
	if (!split->time_count)
		return true;
	while (*--end >> TOP_SHIFT != TOP_MORE)
		;
	const uint32_t last = split->times[split->time_count - 1];
	lanes later = {0};
	_mm256_storeu_si256((__m256i *)(split->times + split->time_count), (__m256i)later);
	for (size_t i = 0; i < split->time_count; i += LANES)
		later |= (lanes)(load(split->times + i) > last);
	return (*end & ~0xff) == high_word(high) && !top_bits(later);
}

static WITH_AVX2 size_t split_avx2(const uint32_t *words, size_t count, uint32_t high,
				   struct usual_split *result)
{
	if (count < 2 * (size_t)GROUP_WORDS)
		return split_plain(words, count, high, result);
	uint32_t *out = result->words, *times = result->times;
	struct word_kinds kinds = {0};
	sort_group(&kinds, words);
	size_t taken = 0;
	while (taken + 2 * (size_t)GROUP_WORDS <= count) {
		sort_group(&kinds, words + taken + GROUP_WORDS);
		const uint32_t unusual = kinds.unusual;
		split_group(&kinds, words + taken, (unusual & -unusual) - 1, &out, &times);
		if (unusual) {
			taken += __builtin_ctz(unusual);
			break;
		}
		taken += GROUP_WORDS;
	}
	result->word_count = out - result->words;
	result->time_count = times - result->times;
	taken = take_back(words, taken, result);
	return times_are_near(words + taken, high, result)
		       ? taken
		       : split_plain(words, count, high, result);
}

static WITH_AVX2 size_t renumber_avx2(uint32_t *words, size_t count, const uint32_t *numbers,
				      size_t known)
{
	size_t i = 0;
	for (; i + LANES <= count && known; i += LANES) {
		lanes word = load(words + i);
		lanes is_leave = (lanes)((signed_lanes)word < 0);
		lanes id = (word & ~is_leave & ~STORED_TIMED) >> 1;
		if (top_bits((uint32_t)(known - 1) - id))
			break;
		lanes number = (lanes)_mm256_i32gather_epi32((const int *)numbers, (__m256i)id,
							     sizeof(*numbers));
		if (top_bits((lanes)(number == 0) & ~is_leave))
			break;
		_mm256_storeu_si256(
			(__m256i *)(words + i),
			(__m256i)(number << 1 | (word & (is_leave | STORED_TIMED | 1))));
	}
	return i + renumber_plain(words + i, MIN(count - i, LANES), numbers, known);
}

static WITH_AVX2 uint8_t *put_times_avx2(uint8_t *out, uint32_t *times, size_t count)
{
	size_t i = 0;
	for (; i + LANES <= count; i += LANES) {
		lanes time = load(times + i), before = load(times + i - 1), ticks = time - before;
		if (top_bits((lanes)(ticks >= TWO_BYTE_LIMIT) | (lanes)(time < before))) {
			out = put_times_plain(out, times + i, LANES);
			continue;
		}
		lanes wide = (lanes)((signed_lanes)ticks > 0x7f);
		__m256i varints = (__m256i)(ticks + (ticks & ~0x7fU) + (wide & 0x80));
		__m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(varints),
						  _mm256_extracti128_si256(varints, 1));
		unsigned mask = top_bits(wide);
		_mm_storeu_si128((__m128i *)out,
				 _mm_shuffle_epi8(halves, *(const __m128i *)packing.bytes[mask]));
		out += LANES + __builtin_popcount(mask);
	}
	return put_times_plain(out, times + i, count - i);
}

const struct usual_loops *usual_loops_best(void)
{
	static const struct usual_loops avx2 = {split_avx2, renumber_avx2, put_times_avx2};
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
		return &usual_loops_plain;
	pthread_once(&once, make_packing);
	return &avx2;
}
