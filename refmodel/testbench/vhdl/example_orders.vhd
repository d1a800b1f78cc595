-- Memory layouts and loop orders. Each count of all the terms of an order is a slot.
use work.refmodel_pkg.all;

package example_orders is
  -- The index along one axis at a slot. In a partial tile it lies outside the tensor.
  function index_at(order : order_t; slot, axis : natural) return natural;

  -- What the index along one axis adds to an element's slot.
  function slot_part(order : order_t; axis, index : natural) return natural;

  -- The lowest bit of a slot within its word.
  function first_bit(slot, bits, lanes : natural; high_first : boolean) return natural;
end package;

package body example_orders is
  function index_at(order : order_t; slot, axis : natural) return natural is
    variable index : natural := 0;
    variable rest  : natural := slot;
  begin
    for n in order'reverse_range loop
      if order(n).axis = axis then
        index := index + rest mod order(n).extent * order(n).divisor;
      end if;
      rest := rest / order(n).extent;
    end loop;
    return index;
  end function;

  function slot_part(order : order_t; axis, index : natural) return natural is
    variable part : natural := 0;
  begin
    for n in order'range loop
      part := part * order(n).extent;
      if order(n).axis = axis then
        part := part + index / order(n).divisor mod order(n).extent;
      end if;
    end loop;
    return part;
  end function;

  function first_bit(slot, bits, lanes : natural; high_first : boolean) return natural is
  begin
    if high_first then
      return (lanes - 1 - slot mod lanes) * bits;
    end if;
    return slot mod lanes * bits;
  end function;
end package body;
