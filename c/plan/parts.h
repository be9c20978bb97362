/* Buffers that have a part for each rank.
 *
 * A fragment of a reduce_scatter or an allgather has one *piece* of every part. Phases see the
 * pieces as one vector, in the order in which the lane leaves them with their owners. A piece's
 * *position* is its number in that order.
 *
 *     the user's buffer   [ .a.. | .bb..... | .c.. | .d.. ]
 *     the fragment        [ a c bb d ]                        */
#ifndef PYCOLL_PLAN_PARTS_H
#define PYCOLL_PLAN_PARTS_H

#include "plan/range.h"

/* In a call that moves parts and adds nothing: the bytes of `buffer` that go to `peer` or come from
 * it. Empty if there are none. */
pycoll_range pycoll_part_for(const pycoll_plan *plan, pycoll_buffer buffer, int peer);

/* The piece of `rank`'s part that the cursor's fragment has, counted from the start of that part.
 */
pycoll_range pycoll_piece_of(const pycoll_cursor *cursor, int rank);

/* Make the cursor's layout that of its fragment's pieces in the larger of the user's buffers. */
void pycoll_lay_out_pieces(pycoll_cursor *cursor, bool in_owners_order);

/* Where the pieces at some positions lie in the fragment. */
pycoll_range pycoll_pieces_at(pycoll_layout *layout, pycoll_range positions);

/* No fragment of `units` has more than this in all its pieces. */
size_t pycoll_most_in_pieces(const pycoll_call *call, int ranks, size_t units);

#endif
