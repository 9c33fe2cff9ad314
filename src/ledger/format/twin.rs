//! Declaring a frozen type together with its conversions to and from the live one.
//!
//! A conversion names every field, so a change to a live type does not compile until it says what
//! becomes of it in each older format.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use crate::ledger::{Incarnation, Key, ReservationId, SliceId, TableId, Time};

pub trait Twin<Live> {
    fn from_live(live: &Live) -> Self;
    fn into_live(self) -> Live;
}

/// Numbers, texts and ids are the same in every format.
macro_rules! unchanging {
    ($($type:ty),*) => {$(
        impl Twin<$type> for $type {
            fn from_live(live: &$type) -> $type {
                live.clone()
            }

            fn into_live(self) -> $type {
                self
            }
        }
    )*};
}

unchanging!(
    bool,
    i8,
    i32,
    u32,
    u64,
    u128,
    String,
    Arc<str>,
    [u8; 16],
    [u8; 32]
);
unchanging!(
    TableId,
    Key,
    Incarnation,
    ReservationId,
    SliceId,
    Time,
    BTreeSet<ReservationId>
);

macro_rules! collection {
    ($($frozen:ident => $live:ident),*) => {$(
        impl<L, T: Twin<L>> Twin<$live<L>> for $frozen<T> {
            fn from_live(live: &$live<L>) -> Self {
                live.iter().map(T::from_live).collect()
            }

            fn into_live(self) -> $live<L> {
                self.into_iter().map(T::into_live).collect()
            }
        }
    )*};
}

collection!(Vec => Vec, Vec => VecDeque);

macro_rules! pointer {
    ($($live:ident),*) => {$(
        impl<L, T: Twin<L>> Twin<$live<L>> for Box<T> {
            fn from_live(live: &$live<L>) -> Self {
                Box::new(T::from_live(live))
            }

            fn into_live(self) -> $live<L> {
                $live::new(T::into_live(*self))
            }
        }
    )*};
}

pointer!(Box, Arc);

impl<L, T: Twin<L>> Twin<Option<L>> for Option<T> {
    fn from_live(live: &Option<L>) -> Self {
        live.as_ref().map(T::from_live)
    }

    fn into_live(self) -> Option<L> {
        self.map(T::into_live)
    }
}

impl<L, M, T: Twin<L>, U: Twin<M>> Twin<(L, M)> for (T, U) {
    fn from_live(live: &(L, M)) -> Self {
        (T::from_live(&live.0), U::from_live(&live.1))
    }

    fn into_live(self) -> (L, M) {
        (self.0.into_live(), self.1.into_live())
    }
}

/// After a `+` come the live type's further fields, which must hold their defaults in this format.
macro_rules! frozen_structs {
    ($($name:ident = $live:ty { $($field:ident: $type:ty,)* } $(+ { $($later:ident),* })?)*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl Twin<$live> for $name {
            fn from_live(live: &$live) -> $name {
                $name { $($field: Twin::from_live(&live.$field),)* }
            }

            fn into_live(self) -> $live {
                type Live = $live;
                Live {
                    $($field: self.$field.into_live(),)*
                    $($($later: Default::default(),)*)?
                }
            }
        }
    )*};
}

/// After a `;` come a variant's further fields, and after a `+` what the live type's further variants become.
macro_rules! frozen_enums {
    ($($name:ident = $live:ty {
        $($variant:ident $(($($item:ident: $item_type:ty),*))? $({$($field:ident: $type:ty),* $(; $($later:ident),*)?})?,)*
    } $(+ { $($pattern:pat => $value:expr),* })?)*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($variant $(($($item_type),*))? $({$($field: $type),*})?,)*
        }

        impl Twin<$live> for $name {
            fn from_live(live: &$live) -> $name {
                type Live = $live;
                match live {
                    $(Live::$variant $(($($item),*))? $({$($field,)* $($($later: _,)*)?})? => $name::$variant
                        $(($(Twin::from_live($item)),*))? $({$($field: Twin::from_live($field)),*})?,)*
                    $($($pattern => $value,)*)?
                }
            }

            fn into_live(self) -> $live {
                type Live = $live;
                match self {
                    $($name::$variant $(($($item),*))? $({$($field),*})? => Live::$variant
                        $(($($item.into_live()),*))? $({$($field: $field.into_live(),)* $($($later: Default::default(),)*)?})?,)*
                }
            }
        }
    )*};
}

pub(super) use {frozen_enums, frozen_structs};
