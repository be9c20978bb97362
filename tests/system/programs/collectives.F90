! The same 15 checked calls as collectives.c, through mpi_f08, the mpi module or mpif.h.
program collectives
#if defined(MPI_F08)
  use mpi_f08
#define IERROR
#elif defined(MPI_MODULE)
  use mpi
#endif
  implicit none
#if defined(MPIF_H)
  include 'mpif.h'
#endif
#ifndef IERROR
#define IERROR , ierror
#endif
#if defined(MPI_F08)
  type(MPI_Comm) :: duplicate
#else
  integer :: duplicate
#endif
  integer, parameter :: n = 30011
  integer :: rank, ranks, ierror, i, first, scale, own, last
  integer, allocatable :: counts(:), starts(:), ramp(:), gathered(:)
  double precision, allocatable :: mine(:), out(:)

  call MPI_Init(ierror)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierror)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierror)
  ramp = [(i, i = 1, n * ranks)]
  counts = [(n, i = 1, ranks)]
  mine = ramp * 2**rank
  first = n * rank
  scale = 2**ranks - 1

  out = 0 * mine
  ierror = -1
  call MPI_Allreduce(mine, out, n * ranks, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, ierror)
  if (ierror /= MPI_SUCCESS .or. any(out /= ramp * scale)) error stop 'allreduce'
  out = mine
  call MPI_Allreduce(MPI_IN_PLACE, out, n * ranks, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD IERROR)
  if (any(out /= ramp * scale)) error stop 'allreduce in place'

  call MPI_Reduce_scatter_block(mine, out, n, MPI_REAL8, MPI_MAX, MPI_COMM_WORLD IERROR)
  if (any(out(:n) /= ramp(first + 1:first + n) * 2**(ranks - 1))) error stop 'block'
  out = mine
  call MPI_Reduce_scatter_block(MPI_IN_PLACE, out, n, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD IERROR)
  if (any(out(:n) /= ramp(first + 1:first + n) * scale)) error stop 'block in place'

  call MPI_Reduce_scatter(mine, out, counts, MPI_REAL8, MPI_MIN, MPI_COMM_WORLD IERROR)
  if (any(out(:n) /= ramp(first + 1:first + n))) error stop 'reduce_scatter'
  out = mine
  call MPI_Reduce_scatter(MPI_IN_PLACE, out, counts, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD IERROR)
  if (any(out(:n) /= ramp(first + 1:first + n) * scale)) error stop 'reduce_scatter in place'

  gathered = 0 * ramp
  call MPI_Allgather(ramp(first + 1:first + n), n, MPI_INTEGER, gathered, n, MPI_INTEGER, &
                     MPI_COMM_WORLD IERROR)
  if (any(gathered /= ramp)) error stop 'allgather'
  gathered(:first) = 0
  gathered(first + n + 1:) = 0
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, gathered, n, MPI_INTEGER, &
                     MPI_COMM_WORLD IERROR)
  if (any(gathered /= ramp)) error stop 'allgather in place'

  call MPI_Reduce(mine, out, n * ranks, MPI_REAL8, MPI_SUM, 1, MPI_COMM_WORLD IERROR)
  if (rank == 1 .and. any(out /= ramp * scale)) error stop 'reduce'
  out = mine
  if (rank == 1) then
    call MPI_Reduce(MPI_IN_PLACE, out, n * ranks, MPI_REAL8, MPI_SUM, 1, MPI_COMM_WORLD IERROR)
  else
    call MPI_Reduce(mine, out, n * ranks, MPI_REAL8, MPI_SUM, 1, MPI_COMM_WORLD IERROR)
  end if
  call MPI_Bcast(out, n * ranks, MPI_REAL8, 1, MPI_COMM_WORLD IERROR)
  if (any(out /= ramp * scale)) error stop 'reduce in place, and bcast'

  counts = [(n - 1000 * i, i = 0, ranks - 1)]
  starts = [(sum(counts(:i)), i = 0, ranks - 1)]
  first = starts(rank + 1)
  own = counts(rank + 1)
  last = sum(counts)
  call MPI_Reduce_scatter(mine, out, counts, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD IERROR)
  if (any(out(:own) /= ramp(first + 1:first + own) * scale)) error stop 'uneven'
  out = mine
  call MPI_Reduce_scatter(MPI_IN_PLACE, out, counts, MPI_REAL8, MPI_SUM, MPI_COMM_WORLD IERROR)
  if (any(out(:own) /= ramp(first + 1:first + own) * scale)) error stop 'uneven in place'

  gathered = 0
  call MPI_Allgatherv(ramp(first + 1:first + own), own, MPI_INTEGER, gathered, counts, starts, &
                      MPI_INTEGER, MPI_COMM_WORLD IERROR)
  if (any(gathered(:last) /= ramp(:last))) error stop 'allgatherv'
  gathered(:first) = 0
  gathered(first + own + 1:) = 0
  call MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, gathered, counts, starts, MPI_INTEGER, &
                      MPI_COMM_WORLD IERROR)
  if (any(gathered(:last) /= ramp(:last))) error stop 'allgatherv in place'

  call MPI_Comm_dup(MPI_COMM_WORLD, duplicate IERROR)
  call MPI_Bcast(gathered, n, MPI_INTEGER, 0, duplicate IERROR)
  call MPI_Comm_free(duplicate IERROR)
  if (duplicate /= MPI_COMM_NULL) error stop 'free'

  ! Too small for pycoll, so MPI must get its own MPI_IN_PLACE.
  gathered(1) = 2**rank
  call MPI_Allreduce(MPI_IN_PLACE, gathered, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD IERROR)
  if (gathered(1) /= scale) error stop 'small allreduce'

  call MPI_Finalize(ierror)
end program
